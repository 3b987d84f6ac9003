"""Sends a task inside a span and runs it, then prints every span. A tracer provider lasts a process."""

import json
import sys

import psycopg
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pg_relay import App

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer, app = trace.get_tracer("shop"), App()


@app.task(retries=0)
def invert(number: int) -> float:
    with tracer.start_as_current_span("divide"):
        return 1 / number


app.handler("chan")(lambda event: None)

with psycopg.connect(sys.argv[1]) as connection:
    app.register(connection)
    with tracer.start_as_current_span("request"):
        invert.using(connection).send(0)
app.drain(sys.argv[1])
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
