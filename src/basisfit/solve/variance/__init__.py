"""The noise's size as a fitted function: its forms, how it is fitted, and whether it is needed."""
