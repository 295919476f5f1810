"""True and false statements by topic, for detectors that are fitted on one set and tested on another."""
