"""Benchmark results as Markdown."""

from collections.abc import Callable, Iterator

from bench_results import Case, Entry


def figure(entry: Entry, metric: str) -> str:
    if metric not in entry.samples:
        return "failed" if entry.error else "-"
    value = f"{entry.median(metric):.{2 if metric == 'load' else 1}f}"
    return f"{value} ±{entry.spread(metric):.0%}" if len(entry.samples[metric]) > 1 else value


def comparison(case: Case, entry: Entry, metric: str) -> list[str]:
    if metric not in case.workload.speeds and not any(metric in other.samples for other in case.entries):
        return ["-"] * 3
    best, ratio = case.best_peer(metric), case.ratio(entry, metric)
    peer = f"{figure(best, metric)} ({best.name})" if best else "absent"
    return [figure(entry, metric), peer, "-" if ratio is None else f"**{ratio:.2f}**"]


def speed_row(case: Case, entry: Entry) -> list[str]:
    share = f"{entry.median('decode_bandwidth_share'):.0%}" if "decode_bandwidth_share" in entry.samples else "-"
    return [*comparison(case, entry, "prefill"), *comparison(case, entry, "decode"), share]


def memory_row(case: Case, entry: Entry) -> list[str]:
    def over_file(entries: list[Entry]) -> str:
        peaks = [each.median("peak_bytes") for each in entries if "peak_bytes" in each.samples]
        return f"{min(peaks) / case.file_bytes:.2f}" if peaks else "absent"

    peers = [over_file([peer for peer in case.peers if peer.program == program]) for program in ("llama", "ik")]
    return [f"{case.file_bytes / 1e9:.2f}", over_file([entry]), *peers]


def load_row(case: Case, entry: Entry) -> list[str]:
    plain = [peer for peer in case.peers if not peer.repacks and "load" in peer.samples]
    return [*comparison(case, entry, "load"), figure(plain[0], "load") if plain else "absent"]


def table(cases: list[Case], headings: list[str], row: Callable[[Case, Entry], list[str]]) -> str:
    rows = [["Case", "Program", *headings], ["---"] * (2 + len(headings))]
    rows += [[case.label, entry.name, *row(case, entry)] for case in cases for entry in case.contestants]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def notes(case: Case) -> Iterator[str]:
    for entry in case.entries:
        if entry.error:
            yield f"{entry.name} {'failed' if entry.samples or entry.program == 'moerun' else 'is absent'} ({entry.error})"
    if dropped := ", ".join(peer.name for peer in case.peers if peer.dropped):
        yield f"dropped after round 1, over {case.drop_percent}% behind the best peer in every cell: {dropped}"
    if case.workload.depth and case.workload.prompt and any(peer.program == "ik" for peer in case.peers):
        yield "ik's prefill at depth comes from the difference in time of two prompts"


def report(cases: list[Case]) -> str:
    rounds = " or ".join(map(str, sorted({case.rounds for case in cases})))
    cpus = ", ".join(sorted({case.cpu for case in cases}))
    speed_headings = ["Prefill", "Best peer", "Ratio", "Decode", "Best peer", "Ratio", "Bandwidth used"]
    parts = [
        f"{cpus}. Tokens per second, medians of {rounds} rounds, ± half the range."
        " A ratio above 1 favours moerun. p: prompt tokens, n: generated tokens, d: depth, t: threads.",
        table(cases, speed_headings, speed_row),
        "Peak memory over file size, for each peer at its leanest setting.",
        table(cases, ["File, GB", "Peak", "llama.cpp", "ik"], memory_row),
    ]
    if timed := [case for case in cases if any("load" in entry.samples for entry in case.entries)]:
        parts.append("Seconds to load and evaluate one token, with a warm page cache.")
        parts.append(table(timed, ["Load", "Best peer, repacking on", "Ratio", "ik, repacking off"], load_row))
    parts.append("\n".join(f"- {case.label}: {note}" for case in cases for note in notes(case)))
    return "\n\n".join(filter(None, parts))
