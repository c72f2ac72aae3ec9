"""Delimited text and workbooks, as people save them."""
