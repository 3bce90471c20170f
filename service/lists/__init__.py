"""Class lists and tables as people type, paste and save them. One parser, for every way in."""

from clipshift.service.lists.classes import ClassList, read_class_list

__all__ = ["ClassList", "read_class_list"]
