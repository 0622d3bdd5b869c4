"""OpenAI's Codex CLI."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pytest_nm_eval.agents.events import Action, Json, ToolCall, usage_in
from pytest_nm_eval.agents.failures import BROKEN_OFF, OWN_RETRIES, AgentFailure
from pytest_nm_eval.agents.headless import CliCall, HeadlessAgent, shield
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import read_text, write_json
from pytest_nm_eval.messages import NmEvalError

# Codex loads a skill from these folders, whatever its flags, if the prompt has `$skill-name`.
_REPOSITORY_SETTINGS = (".agents", ".codex")
_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md")
_NO_INSTRUCTIONS = {"project_doc_max_bytes": 0, "skills.include_instructions": False}
_SETTINGS = {
    "approval_policy": "never",
    # The model could look up the published fix of the bug under review.
    "web_search": "disabled",
    # Hides variables that are named like secrets from the commands that the model runs.
    "shell_environment_policy.ignore_default_excludes": False,
    # A sub-agent's tokens would be missing from the reported usage.
    "agents.enabled": False,
    "features.apps": False,
    "features.hooks": False,
    "features.plugins": False,
    "features.unbounded_connection_retries": False,
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
}
# Used when Codex's bubblewrap cannot nest in our sandbox. Ours then keeps the disk read-only.
# With no file to protect, Codex skips bubblewrap and blocks its commands' network with seccomp.
_NETWORK_FILTER_ONLY = {
    "default_permissions": "no-network",
    "permissions.no-network": {"filesystem": {":root": "write"}, "network": {"enabled": False}},
}
# Our flags disable the user's config.toml, so the settings that the login needs are passed again.
_LOGIN_SETTINGS = (
    "model_provider",
    "openai_base_url",
    "chatgpt_base_url",
    "cli_auth_credentials_store",
    "forced_login_method",
    "forced_chatgpt_workspace_id",
    "model_catalog_json",
)
_REROUTED = re.compile(r"model rerouted: \S+ -> (\S+)")
# Codex's errors have no codes. These messages mean that the subscription or login is unusable.
_UNUSABLE = "To use Codex with|Missing environment variable|Quota exceeded|Your access token could"
_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class Codex(HeadlessAgent):
    name = "codex"
    package = "@openai/codex"
    tested_version = "0.177.3"
    reports_cost = False
    fatal_exit = _UNUSABLE
    sandbox_needs = SandboxNeeds(state=("$HOME/.codex", "$CODEX_HOME"), own_sandbox=True)
    setup_files = (*_INSTRUCTIONS, ".agents/skills/*/SKILL.md", ".codex/skills/*/SKILL.md")
    user_folder = ("CODEX_HOME", ".codex")
    user_instructions = _INSTRUCTIONS

    def user_settings(
        self, environment: Mapping[str, str]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """The user's login and provider settings, and the variables that carry their secrets."""
        path = self.user_file("config.toml", environment)
        try:
            config = tomllib.loads(read_text(path)) if path.is_file() else {}
            config |= config.get("profiles", {}).get(config.get("profile"), {})
            settings = {key: config[key] for key in _LOGIN_SETTINGS if key in config}
            name = config.get("model_provider")
            if not (provider := config.get("model_providers", {}).get(name)):
                return settings, {}
            secrets = _take_secrets(provider)
        except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
            raise NmEvalError(f"{path}: not a configuration that codex reads: {error}") from error
        if "base_url" in provider:  # a built-in provider refuses these settings
            provider = {"request_max_retries": 0, "stream_max_retries": OWN_RETRIES, **provider}
        return {**settings, "model_providers": {name: provider}}, secrets

    def prepare(self, request: Request) -> CliCall:
        login, secrets = self.user_settings(request.environment)
        settings = {**login, **_SETTINGS, **({} if request.setup else _NO_INSTRUCTIONS)}
        if request.candidate.effort:
            settings["model_reasoning_effort"] = request.candidate.effort
        schema = request.scratch / "schema.json"
        write_json(schema, request.schema)
        is_replaced = request.sandbox and request.sandbox.replaces_own_sandbox
        if is_replaced:
            settings |= _NETWORK_FILTER_ONLY
        arguments = [
            *("exec", "--json", "--ephemeral", "--ignore-user-config", "--ignore-rules"),
            *(() if is_replaced else ("-s", "read-only")),
            *("-m", request.candidate.model),
            *("--output-schema", str(schema)),
            *(word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")),
            "-",
        ]
        note = shield(request, _REPOSITORY_SETTINGS, _INSTRUCTIONS)
        return CliCall(arguments, request.prompt + note, secrets)

    def read(self, events: Json, request: Request) -> Reply:
        items = events.of("item.completed").each("item")
        rerouted = _REROUTED.findall("\n".join(item["message"].text for item in items))
        usage = usage_in([events.last("turn.completed", "turn.failed")["usage"]], _USAGE_KEYS)
        model = rerouted[-1] if rerouted else None
        return Reply(answer=items.last("agent_message")["text"].text, usage=usage, model=model)

    def failure(self, events: Json, exit_status: int) -> AgentFailure | None:
        # `error` events and items also occur in runs that recover; only the turn's end counts.
        end = events.last("turn.completed", "turn.failed")
        if end["type"].text != "turn.failed":
            return None if end else BROKEN_OFF
        message = end["error"]["message"].text or "the turn failed"
        is_fatal = re.match(_UNUSABLE, message)
        return AgentFailure(message, "fatal") if is_fatal else AgentFailure.classify(message)

    def actions(self, events: Json) -> Iterator[Action]:
        items = events.of("item.started", "item.completed").each("item")
        for item in {item["id"].text or n: item for n, item in enumerate(items)}.values():
            kind = item["type"].text
            if kind == "agent_message":
                yield item["text"].text
            elif kind == "command_execution":
                command = item["command"].text
                with suppress(ValueError):
                    if re.match(r"\S*sh -l?c ", command):  # Codex's own wrapping, not the model's
                        command = shlex.split(command)[-1]
                has_ended = item["status"].text != "in_progress"
                output = item["aggregated_output"].text if has_ended else None
                yield ToolCall("shell", Json({"command": command}), output)
            elif kind not in ("reasoning", "error", "todo_list"):
                yield ToolCall(kind, item, None)


def _take_secrets(provider: dict[str, Any]) -> dict[str, str]:
    """Move a provider's secrets to variables, since anyone can read a command line."""
    secrets = {}
    if token := provider.pop("experimental_bearer_token", None):
        secrets["CODEX_PROVIDER_TOKEN"] = str(token)
        provider.setdefault("env_key", "CODEX_PROVIDER_TOKEN")
    for number, (header, value) in enumerate(provider.pop("http_headers", {}).items()):
        variable = f"CODEX_PROVIDER_SECRET_{number}"
        secrets[variable] = str(value)
        provider.setdefault("env_http_headers", {}).setdefault(header, variable)
    return secrets


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False, default=str)
