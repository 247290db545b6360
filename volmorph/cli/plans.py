"""A plan, and the end of a run, as lines for a person to read."""

from typing import Any

from volmorph.units import in_bytes

_HEADINGS = ("pass", "for", "fuses", "halo", "block", "tasks", "memory", "reads", "writes")


def describe_plan(plan: dict[str, Any]) -> list[str]:
    if "samples" not in plan:
        return _describe_passes(plan)
    samples, lines = plan["samples"], []
    if largest := plan.get("largest"):
        lines += [f"the largest sample, {largest}:", *_describe_passes(samples[largest]), ""]
    for name, own in samples.items():
        needs = own.get("error") or f"{own['tasks']:,} tasks in {in_bytes(own['memory'])}"
        lines.append(f"{name}: {'failed: ' * ('error' in own)}{needs}")
    if largest:
        lines.append(
            f"{len(samples) - len(plan['failed'])} samples and {plan['tasks']:,} tasks; before compression: "
            f"{in_bytes(plan['bytes_read'])} read, {in_bytes(plan['bytes_written'])} written"
        )
    return [*lines, *_describe_previews(plan)]


def _describe_previews(plan: dict[str, Any]) -> list[str]:
    return [
        f"preview {name}: {each['op']} to {each['path']}" for name, each in plan.get("previews", {}).items()
    ]


def _describe_passes(plan: dict[str, Any]) -> list[str]:
    rows = [_HEADINGS]
    for number, entry in enumerate(plan["passes"], 1):
        written = (
            in_bytes(entry["bytes_written"]) + " to scratch" * entry["to_scratch"]
            if entry["bytes_written"]
            else "-"
        )
        rows.append(
            (
                f"{number} {entry['name']}",
                entry["purpose"] or "-",
                ", ".join(entry["steps"]) or "-",
                ",".join(map(str, entry["halo"])) if any(entry["halo"]) else "-",
                "x".join(map(str, entry["block"])),
                f"{entry['tasks']:,}",
                in_bytes(entry["memory"]),
                f"{in_bytes(entry['bytes_read'])} of {', '.join(entry['reads']) or 'an earlier pass'}",
                written,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [
        "",
        f"{len(plan['passes'])} passes and {plan['tasks']:,} tasks, on {plan['threads']} threads",
        f"memory per worker: {in_bytes(plan['memory'])} of {in_bytes(plan['budget'])}",
        f"before compression: {in_bytes(plan['bytes_read'])} read, "
        f"{in_bytes(plan['bytes_written'])} written, {in_bytes(plan['bytes_in_scratch'])} in scratch at most",
        *(f"note: {note}" for note in plan["notes"]),
        *_describe_previews(plan),
    ]
    return lines


def describe_run(facts: dict[str, Any]) -> list[str]:
    if "samples" not in facts:
        return [*_describe_job(facts), f"done in {facts['seconds']:.1f} s"]
    lines = []
    for name, own in facts["samples"].items():
        lines += [
            f"{name}: {line}"
            for line in ([f"failed: {own['error']}"] if "error" in own else _describe_job(own))
        ]
    count = len(facts["samples"])
    done = f"{count - len(facts['failed'])} of {count} samples done in {facts['seconds']:.1f} s"
    return [*lines, *describe_outputs(facts), done]


def describe_outputs(facts: dict[str, Any]) -> list[str]:
    return [*map(_describe_file, (*facts["outputs"].values(), *facts.get("previews", {}).values()))]


def failed_previews(facts: dict[str, Any]) -> list[str]:
    """Return the paths of the previews that a run could not draw, with those of its samples."""
    reports = (*facts.get("samples", {}).values(), facts)
    return [each["path"] for own in reports for each in own.get("previews", {}).values() if "error" in each]


def _describe_file(entry: dict[str, Any]) -> str:
    if "error" in entry:
        return f"could not draw {entry['path']}: {entry['error']}"
    if entry.get("rows") == 0:
        return f"wrote {entry['path']}, which has no rows"
    return f"{entry['path']} is up to date" if entry["was_current"] else f"wrote {entry['path']}"


def _describe_job(facts: dict[str, Any]) -> list[str]:
    lines = [*(f"{step}: found {value}" for step, value in facts["found"].items()), *describe_outputs(facts)]
    if resumed := sum(entry["tasks_resumed"] for entry in facts["passes"]):
        lines.append(f"{resumed:,} of {facts['tasks']:,} tasks were done by an earlier run")
    if constant := sum(entry["tasks_constant"] for entry in facts["passes"]):
        lines.append(f"{constant:,} of {facts['tasks']:,} tasks lay in empty space, and were skipped")
    return lines
