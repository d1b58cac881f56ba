"""Talking to a run: queries, updates and signals."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._cli.typing_text import parse_payload
from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.changes import Doing, Plan, change
from clockout._console.field_errors import BadFields, Checks, only_at
from clockout._console.form_fields import payload_in_words
from clockout._console.masking import masked
from clockout._console.replies import Outcome, as_json
from clockout._console.state import Console
from clockout._core.errors import InvalidInput, Refused
from clockout._core.limits import check_name
from clockout._runs.events import QUERY_TIMEOUT, UPDATE_TIMEOUT, Event
from clockout._values import message_payloads
from clockout._values.notes import json_form

router = APIRouter(tags=["runs"])


class Question(inputs.Input):
    name: str = ""
    payload: str = Field("null", description="JSON, as text.")
    run_key: str | None = Field(None, description="A page sends this, to reach only the run that it shows.")

    def checked_payload(self) -> Any:
        checks, payload = Checks(), None
        with checks.at("name"):
            if not self.name:
                raise InvalidInput("it needs a name")
            check_name("its name", self.name)
        with checks.at("payload"):
            payload = parse_payload(self.payload, is_from_a_shell=False)
        checks.finish()
        return payload

    def key_of(self, service: Service, id: str) -> str:
        key = service.control.pin_run(id)[1]
        if self.run_key not in (None, key):
            raise Refused(f"another run has taken the id {id}; look at that one first")
        return key


class Message(Question, inputs.Previewed):
    id: str | None = Field(None, description="A repeat with the same id takes no effect.")


@dataclass
class Handler:
    kind: Literal["signal", "query", "update"]
    name: str
    # Its type, in words.
    payload: str


@router.get("/runs/{id}/handlers", response_model=list[Handler])
def handlers(console: Console, id: str) -> Response:
    """What the run takes, as its own code says. The signals include those that it has waited for."""
    control = console.service.control
    taken = control.messenger(id, control.pin_run(id)[1]).what_it_takes()
    return as_json(
        [Handler("signal" if it.kind == "awaited" else it.kind, it.name, payload_in_words(it.schema)) for it in taken]
    )


@router.get("/runs/{id}/query", response_model=Outcome)
def query(console: Console, id: str, given: Annotated[Question, Query()]) -> Response:
    message = message_payloads.message("query", given.name, given.checked_payload())
    return as_json(_ask(console.service, "query", id, given.key_of(console.service, id), message))


@router.post("/runs/{id}/update", response_model=Outcome)
def update(request: Request, console: Console, id: str, given: Message) -> Response:
    service = console.service

    def plan(doing: Doing) -> Plan:
        message = message_payloads.update(given.name, given.checked_payload(), given.id or doing.id)
        key = given.key_of(service, id)

        def run() -> Outcome:
            answer = _ask(service, "update", id, key, message)
            service.control.log("update", f"{given.name} to {id}", ("run", id))
            return answer

        return Plan(f"send the update {given.name} to {id}", run, facts=key, subject=("run", id))

    return change(request, given, plan)


@router.post("/runs/{id}/signal", response_model=Outcome)
def signal(request: Request, console: Console, id: str, given: Message) -> Response:
    control = console.service.control

    def plan(doing: Doing) -> Plan:
        message = message_payloads.signal(given.name, given.checked_payload(), given.id or doing.id)
        key = given.key_of(console.service, id)
        messenger = control.messenger(id, key)

        def run() -> Outcome:
            with only_at("payload"):
                delivery = messenger.send(message)
            control.log("signal", f"{given.name} to {id}", ("run", id))
            said = f"sent {given.name}. The run {delivery.in_words}"
            if delivery.state == "dropped":
                return Outcome(said, state="dropped")
            return Outcome(said, state="done" if delivery.state == "read" else "asked")

        what = f"send the signal {given.name} to {id}"
        return Plan(what, run, doubts=lambda: messenger.doubts(message), facts=key, subject=("run", id))

    return change(request, given, plan)


def _ask(service: Service, kind: str, id: str, key: str, message: Event) -> Outcome:
    name, timeout = message["name"], QUERY_TIMEOUT if kind == "query" else UPDATE_TIMEOUT
    try:
        result = json_form(service.control.ask(kind, id, message, timeout, key))
    except InvalidInput as error:
        is_known = any((it.kind, it.name) == (kind, name) for it in service.control.messenger(id, key).what_it_takes())
        raise BadFields({"payload" if is_known else "name": str(error)}) from None
    return Outcome(f"{name} answered", result=result, text=json.dumps(masked(result), indent=2, ensure_ascii=False))
