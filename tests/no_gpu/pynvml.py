"""Stands in for NVIDIA's binding in the processes that tests start, so none reaches a real GPU."""


class NVMLError(Exception):
    pass


def nvmlInit():
    raise NVMLError("Driver Not Loaded")
