from fastapi import APIRouter

from clipshift.service.api.schema import ClassesRead, ClassText
from clipshift.service.lists import read_class_list
from clipshift.service.spec import TaskSpec, parse

router = APIRouter(tags=["tasks"])


@router.post("/classes")
def read_classes(given: ClassText) -> ClassesRead:
    """The classes in a text, as the command line reads a file. Nothing is kept."""
    found = read_class_list(given.text, given.filename)
    naming = {k: v for k, v in found.fields.items() if k in ("classes", "states", "objects")}
    return ClassesRead(classes=parse(TaskSpec, naming).classes, notes=found.notes)
