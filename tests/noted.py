"""Reading the notes of a result or a table."""

import pandas as pd


def codes(result):
    notes = result.attrs["notes"] if isinstance(result, pd.DataFrame) else result.notes
    return [note.code for note in notes]


def code_set(result):
    return set(codes(result))


def note_of(notes, code):
    (note,) = [note for note in notes if note.code == code]
    return note
