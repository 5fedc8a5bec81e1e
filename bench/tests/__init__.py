"""Tests of the benchmark and the comparison."""
