"""A plan, and the end of a run, as lines for a person to read."""

from typing import Any

from volmorph.units import in_bytes

_HEADINGS = ("pass", "for", "fuses", "halo", "block", "tasks", "memory", "reads", "writes")


def describe_plan(plan: dict[str, Any]) -> list[str]:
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
                f"{in_bytes(entry['bytes_read'])} of {', '.join(entry['reads'])}",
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
    ]
    return lines


def describe_run(facts: dict[str, Any]) -> list[str]:
    lines = [f"{step}: found {value}" for step, value in facts["found"].items()]
    for output in facts["outputs"].values():
        lines.append(
            f"{output['path']} is up to date" if output["was_current"] else f"wrote {output['path']}"
        )
    if resumed := sum(entry["tasks_resumed"] for entry in facts["passes"]):
        lines.append(f"{resumed:,} of {facts['tasks']:,} tasks were done by an earlier run")
    if constant := sum(entry["tasks_constant"] for entry in facts["passes"]):
        lines.append(f"{constant:,} of {facts['tasks']:,} tasks lay in empty space, and were skipped")
    return [*lines, f"done in {facts['seconds']:.1f} s"]
