"""The comparison of verbline with its peers; bench/compare is its command."""
