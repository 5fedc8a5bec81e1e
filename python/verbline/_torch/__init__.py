"""The parts of verbline.torch."""
