"""Allocates under many lines of the standard library, and prints those that Python reports."""

import argparse
import difflib
import json
import sys
import tokenize

kept = {}


def note(frame, *_):
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if frame.f_lineno and place not in kept:
        kept[place] = bytearray(5000)  # notes


sys.setprofile(note)
with tokenize.open(argparse.__file__) as source:
    text = source.read()
exec(text, {"__name__": "again"})
difflib.HtmlDiff().make_table(text.splitlines()[:40], text.splitlines()[3:50])
json.dumps({"a": [1.5, {"b": None}]}, indent=1)
sys.setprofile(None)
peak = bytearray(64 << 20)
print(json.dumps(list(kept)))
