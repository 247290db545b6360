"""Runs or plans a recipe for each of its samples. One that fails does not stop the others."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping

from volmorph.jobs.document import Document, is_in_image, place_entry, values
from volmorph.jobs.joined import Joined
from volmorph.jobs.joined_previews import JoinedPreviews
from volmorph.jobs.one_run import Facts, plan_recipe, run_recipe
from volmorph.jobs.recipe import check_steps
from volmorph.jobs.samples import Sample, is_for_each, samples_of
from volmorph.storage.files.places import without_secrets
from volmorph.warning import message_of, printable, printable_errors

Announce = Callable[[str], None]
"""A function that is given a line as each sample starts, and as one fails."""

_SUMMED = ("tasks", "bytes_read", "bytes_written")
_MOST_NAMED = 5


class Study:
    """A recipe with its samples. It writes how each has gone into `facts`."""

    def __init__(self, document: Document, facts: Facts, overwrite: bool, announce: Announce) -> None:
        self._document, self._facts, self._overwrite, self._announce = document, facts, overwrite, announce
        check_steps(document)
        self._samples, self._joined = samples_of(document), dict[str, Joined]()
        for name, entry in document.data["outputs"].items():
            if not is_in_image(entry) and not is_for_each(path := place_entry(entry)["path"]):
                with document.at("output", name):
                    path = document.path(path, self._samples[0].fill)
                    self._joined[str(name)] = Joined(path, [each.name for each in self._samples], overwrite)
        self._previews = JoinedPreviews(document, self._samples, overwrite)
        self._errors: dict[str, Exception] = {}
        self._entries: dict[str, Facts] = {
            sample.name: {"path": without_secrets(document.absolute(sample.path)), "status": "waiting"}
            for sample in self._samples
        }
        facts["samples"] = self._entries

    def run(self) -> None:
        self._facts |= {"outputs": {}, "found": {}}
        for number, sample in enumerate(self._samples, 1):
            self._announce(f"sample {number} of {len(self._samples)}: {sample.name}")
            with self._trying(sample) as entry:
                run_recipe(self._document, self._overwrite, entry, sample, self._joined)
        self._facts |= _totals(self._entries)
        for table in self._joined.values():
            for name, why in table.misfits(self._done()).items():
                self._fail(name, ValueError(why))
        refusals: list[Exception] = []
        for name, table in self._joined.items() if self._done() else ():
            try:
                made = table.publish(self._done(), self._errors, values(self._document.data))
                self._facts["outputs"][name] = made
            except (OSError, ValueError) as error:
                if not self._errors:
                    raise
                refusals.append(error)
        done = [sample for sample in self._samples if self._entries[sample.name]["status"] == "done"]
        if done and (drawn := self._previews.publish(done)):
            self._facts["previews"] = drawn
        self._end(refusals)

    def plan(self) -> None:
        for sample in self._samples:
            with self._trying(sample) as entry:
                entry |= plan_recipe(self._document, sample, self._joined)
            del entry["seconds"]
        if done := self._done():
            largest = max(
                done, key=lambda name: (self._entries[name]["memory"], self._entries[name]["tasks"])
            )
            shared = {key: self._entries[largest][key] for key in ("threads", "budget", "passes")}
            notes = dict.fromkeys(note for name in done for note in self._entries[name]["notes"])
            self._facts |= {**shared, **_totals(self._entries), "largest": largest, "notes": list(notes)}
        if planned := self._previews.planned():
            self._facts["previews"] = planned
        self._end([])

    @contextlib.contextmanager
    def _trying(self, sample: Sample) -> Iterator[Facts]:
        entry, started = self._entries[sample.name], time.perf_counter()
        entry["status"] = "stopped"
        try:
            with printable_errors():
                yield entry
            entry["status"] = "done"
        except Exception as error:
            self._fail(sample.name, error)
        finally:
            entry["seconds"] = round(time.perf_counter() - started, 3)

    def _fail(self, name: str, error: Exception) -> None:
        self._entries[name] |= {"status": "failed", "error": message_of(error)}
        self._announce(f"sample {name} failed: {message_of(error)}")
        error.add_note(f"for the sample {printable(name)}")
        self._errors[name] = error
        cause: BaseException | None = error
        while cause is not None:  # Their frames would keep blocks in memory.
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__cause__

    def _done(self) -> list[str]:
        return [name for name, entry in self._entries.items() if entry["status"] == "done"]

    def _end(self, refusals: list[Exception]) -> None:
        self._facts["failed"] = names = [name for name in self._entries if name in self._errors]
        if not names:
            return
        listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
        causes = [f"{names[0]}: {self._entries[names[0]]['error']}", *map(str, refusals)]
        message = f"{len(names)} of {len(self._samples)} samples failed ({listed}); {'; '.join(causes)}"
        group = ExceptionGroup(printable(message), [*map(self._errors.__getitem__, names), *refusals])
        vars(group)["report"] = self._facts
        raise group


def _totals(entries: Mapping[str, Facts]) -> Facts:
    """Sum up the samples' costs. They run in turn, so their work adds up, but not memory and scratch."""
    return {
        **{key: sum(entry.get(key, 0) for entry in entries.values()) for key in _SUMMED},
        **{
            key: max(entry.get(key, 0) for entry in entries.values())
            for key in ("memory", "bytes_in_scratch")
        },
        "warnings": [warning for entry in entries.values() for warning in entry.get("warnings", ())],
    }
