"""One run of `nightgate train`, from choosing the files to removing old versions."""
