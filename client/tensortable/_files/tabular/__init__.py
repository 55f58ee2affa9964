"""Files and frames that have columns. Every module here needs pyarrow; `opening` is the way in."""
