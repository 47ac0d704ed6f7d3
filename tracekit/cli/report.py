"""tracekit report"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tracekit.cli import options


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_traces(parser)
    options.add_formats(parser)
    add("--html", type=Path, metavar="FILE", help="Write one page that works offline. It replaces only such a page.")
    add("--full", action="store_true", help="Print every finding with its code, and every table. So does --top.")
    options.add_selection(parser)
    add("--scheduler", metavar="ADDRESS", help="Reduce the ranks on this Dask scheduler.")


def command(args: Namespace) -> int:
    from tracekit.loading import kept_try
    from tracekit.trace import analysis_of

    if args.html:
        from tracekit.cli import outputs

        outputs.check(args.html, outputs.PAGE, [*args.traces, args.counters, args.eager])
    first, *others = args.traces
    if not others and not args.json and kept_try.is_one(first) and not kept_try.has_recording(first):
        return _of_try_alone(first, args)
    trace = options.load(args.traces, args, args.scheduler)
    analysis = analysis_of(trace if args.range is None else trace.within(args.range))
    if args.html:
        from tracekit.render import html as page

        outputs.write(args.html, outputs.PAGE, page.render(analysis))
    if args.json:
        from tracekit.render.json import render

        options.emit(render(analysis))
    else:
        from tracekit.render import overview, short_report
        from tracekit.render.findings.listing import Detail

        if args.full or args.top:
            options.show(overview.whole(analysis, args.top), args.markdown)
        elif args.html and not args.markdown:
            options.show(overview.answer(analysis, detail=Detail(explained=5, with_long_code=1)))
        else:
            if not args.html:
                analysis.leave_out_details()
            options.show(short_report.blocks(analysis), args.markdown)
    return 0


def _of_try_alone(folder: Path, args: Namespace) -> int:
    from tracekit.cli import outputs
    from tracekit.loading import kept_try
    from tracekit.render import html as page
    from tracekit.render import trial_text

    outcome = kept_try.outcome(folder)
    if args.html:
        outputs.write(args.html, outputs.PAGE, page.render_try(folder, outcome))
    options.warn(outcome.warnings)
    options.show(trial_text.blocks(outcome, kept_in=folder), args.markdown)
    return 0
