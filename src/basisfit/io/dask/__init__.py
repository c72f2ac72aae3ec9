"""Data whose parts are read where Dask keeps them."""
