"""Speed, as ratios within one run. Run it with `make bench`."""
