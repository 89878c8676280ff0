rule evaluate_claims:
    """Evaluate one claim, or all, on the tables. Fails unless each negative control is contradicted."""
    input:
        data=lambda w: plan.list_tables(w.size, w.scope),
        code=plan.list_evaluation_sources(),
    output:
        "results/{size}/verdicts/{scope}.json",
    log:
        "results/{size}/logs/evaluate_claims/{scope}.json",
    resources:
        mem_mb=1024,
        runtime=10,
    params:
        spec=lambda w: store_spec(plan.build_evaluation_spec(w.size, w.scope)),
    message:
        "evaluate {wildcards.scope}"
    shell:
        COMMAND % "evaluate_claims"


rule render_report:
    """Render the figures and paper_claims.md."""
    input:
        data=lambda w: [*rules.evaluate_claims.output, *plan.list_tables(w.size, w.scope)],
        code=list_step_sources("render_report"),
    output:
        report(
            directory("results/{size}/site/{scope}"),
            patterns=["figures/{claim,(?!families).+}.png"],
            category="{claim}",
            caption="../caption.rst",
            labels=lambda w: plan.read_figure_labels(w.size, w.scope, w.claim),
        ),
    log:
        "results/{size}/logs/render_report/{scope}.json",
    threads: 2
    resources:
        mem_mb=1024,
        runtime=10,
    params:
        spec=lambda w: store_spec(None),
    message:
        "render {output}"
    shell:
        COMMAND % "render_report"


rule publish_report:
    """Replace the committed figures, tables and pages by those of the full run."""
    input:
        data=["results/full/site/all"],
        code=list_step_sources("publish_report"),
    output:
        "results/full/published",
    log:
        "results/full/logs/publish_report.json",
    resources:
        mem_mb=1024,
        runtime=10,
    params:
        spec=lambda w: store_spec(None),
    message:
        "publish to figures/ and paper_claims.md"
    shell:
        COMMAND % "publish_report"
