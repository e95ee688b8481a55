"""Shows pictures to the teacher, each once."""

from edgetailor.learning.buffers import Picture, frames_of
from edgetailor.learning.jobs import Steps, compute
from edgetailor.learning.metered import MeteredModel


def show_teacher(model: MeteredModel, pictures: list[Picture]) -> Steps[None]:
    if model.bundle.manifest.teacher and (new := [picture for picture in pictures if not picture.is_taught]):
        features, logits = yield from compute(model.ask_teacher, frames_of(new))
        for picture, *seen in zip(new, features, logits, strict=True):
            picture.teacher_features, picture.teacher_logits = seen
