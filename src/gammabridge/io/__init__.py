"""DL1 and DL2 files of the lstchain and ctapipe families."""
