"""gpustall says why work is not running on a GPU cluster."""

__version__ = "0.3.0"
