"""Reads a span by its convention. Each is a pure module with `read(span) -> Meaning`."""

from pipeline.spans.conventions import genai, openinference, openllmetry, vercel
from pipeline.spans.conventions.meaning import Meaning, short
from pipeline.spans.decoded import Span


def meaning_of(span: Span) -> Meaning:
    given = span.attributes
    if openinference.MARK in given:
        found = openinference.read(span)
    elif vercel.MARK in given:
        found = vercel.read(span)
    elif not openllmetry.MARKS.isdisjoint(given) or (
        span.events and any(one["name"] in openllmetry.RESULT_EVENTS for one in span.events)
    ):
        found = openllmetry.read(span)
    else:
        found = genai.read(span)
    if found.kind:
        found.name = found.name or short(span.name)
    if found.kind == "workflow" or (found.kind == "agent" and not span.has_parent):
        found.workflow = found.workflow or found.name
    return found
