"""Read model text from a string or a UTF-8 file."""

import os
from pathlib import Path

from truetalent.errors import FileError, ModelError
from truetalent.io.writing import protect

MAX_MODEL_BYTES = 1_000_000


def model_text(model: str | os.PathLike[str]) -> str:
    if isinstance(model, str):
        return model
    if not isinstance(model, os.PathLike):
        raise ModelError(
            f"The model is of type {type(model).__name__}. Give its text, or a Path to it, before the data."
        )
    try:
        with Path(model).expanduser().open("rb") as file:
            content = file.read(MAX_MODEL_BYTES + 1)
        if len(content) > MAX_MODEL_BYTES:
            raise FileError(f"{model} is too large to be a model. Give a file of model text.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise FileError(f"Cannot read the model file {model}: {error.strerror}. Check its name.") from None
    except UnicodeDecodeError:
        raise FileError(f"The model file {model} is not UTF-8 text. Save it as UTF-8.") from None
    protect(model)
    return text
