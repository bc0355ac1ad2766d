"""The page of `inspect`."""

from tflite_post.report.inspection import Inspection
from tflite_post.report.page.charts import bars, byte_chart, memory_chart
from tflite_post.report.page.markup import tag
from tflite_post.report.page.parts import bullets, page, ports, section, table, tile, titled

_HEADLINES = 4


def inspection_page(inspection: Inspection, model_name: str) -> str:
    facts = inspection.fact_rows()
    commonest = max(inspection.versions.values(), default=1)
    ops = (
        (kind, f"v{version}", f"{count:,}", bars(count / commonest))
        for (kind, version), count in inspection.versions.most_common()
    )
    findings = (titled(title, bullets(found)) for title, found in inspection.findings().items())
    tensor_head = "", "op", "type", "shape", "scale, zero point", "name"
    return page(
        "inspect",
        model_name,
        tag("div.tiles", (tile(name, value) for name, value in facts[:_HEADLINES])),
        section("Findings", bullets([": ".join(fact) for fact in facts[_HEADLINES:]]), findings),
        ports(inspection.summary),
        byte_chart({"bytes": inspection.bytes}),
        memory_chart({"live": inspection.memory}),
        section("Ops", table(("", "version", "count", ""), ops, "<>>#")),
        section("Tensors", table(tensor_head, inspection.tensor_rows(), "=====<")),
    )
