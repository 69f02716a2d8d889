"""The `oidc` auth-provider of a kubeconfig user."""

import json
from base64 import urlsafe_b64decode
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import Any
from urllib.parse import quote_plus

import httpx
import trio
import yaml
from attrs import evolve
from socksio import SOCKSError

from roster.kubernetes.credentials import ConfigError, Credential, format_bearer_token, read_bytes
from roster.kubernetes.kubeconfig import Entry, User, load_kubeconfig, parse_yaml, structure
from roster.kubernetes.tls import TlsConfig
from roster.kubernetes.urls import parse_url, select_proxy

REFRESH_TIMEOUT = 30.0
EXPIRY_MARGIN = 10.0


async def load_oidc_credential(user: Entry[User], initial: Credential) -> Credential:
    """Add the ID token to `initial`. Refresh an expired token and save the result, as kubectl does."""
    # kubectl may have refreshed the tokens since this process started.
    current_user = load_kubeconfig([user.path]).users.get(user.name, user).value
    config = current_user.auth_provider.config if current_user.auth_provider else {}
    if _get_expiry(token := config.get("id-token", "")) <= time():
        try:
            tokens = await _refresh_tokens(config)
        except ConfigError as error:
            raise ConfigError(f"cannot refresh the OIDC token of user {user.name!r}: {error}") from None
        _save_tokens(user, tokens)
        token = tokens["id-token"]
    authorization = format_bearer_token(token, "id-token")
    return evolve(initial, authorization=authorization, expires_at=_get_expiry(token))


def _get_expiry(token: str) -> float:
    try:
        return float(json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]) - EXPIRY_MARGIN
    except LookupError, TypeError, ValueError:
        return 0


async def _refresh_tokens(config: dict[str, str]) -> dict[str, str]:
    for key in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(key):
            raise ConfigError(f"auth-provider.config has no {key}")
    ca_path, ca_data = (config.get(f"idp-certificate-authority{suffix}") for suffix in ("", "-data"))
    ca_bundle = structure(ca_data, bytes, "idp-certificate-authority-data") if ca_data else None
    tls = TlsConfig(ca_bundle or (Path(ca_path) if ca_path else None))

    discovery_url = config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration"
    metadata = await _send_request("GET", parse_url(discovery_url, "idp-issuer-url"), tls)
    token_url = parse_url(str(metadata.get("token_endpoint", "")), "token_endpoint")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client_id, client_secret = config["client-id"], config.get("client-secret", "")
    try:
        basic_auth = quote_plus(client_id), quote_plus(client_secret)
        response = await _send_request("POST", token_url, tls, data=form, auth=basic_auth)
    except ConfigError:  # some providers accept the client's credentials only in the form
        form |= {"client_id": client_id} | ({"client_secret": client_secret} if client_secret else {})
        response = await _send_request("POST", token_url, tls, data=form)
    if not response.get("id_token"):
        raise ConfigError("the token response has no id_token")
    refresh_token = response.get("refresh_token") or config["refresh-token"]
    return {"id-token": str(response["id_token"]), "refresh-token": str(refresh_token)}


async def _send_request(method: str, url: httpx.URL, tls: TlsConfig, **options: Any) -> dict[str, Any]:
    context = tls.get_context(Credential())
    try:
        with trio.fail_after(REFRESH_TIMEOUT):
            async with httpx.AsyncClient(verify=context, proxy=select_proxy(url), trust_env=False) as client:
                response = await client.request(method, url, timeout=None, follow_redirects=True, **options)
        if not response.is_success:
            raise ConfigError(f"{url.host} returned HTTP {response.status_code}")
        return dict(response.json())
    except (httpx.HTTPError, SOCKSError, trio.TooSlowError) as error:
        raise ConfigError(f"cannot reach {url.host}: {str(error) or type(error).__name__}") from None
    except TypeError, ValueError:
        raise ConfigError(f"the response of {url.host} is not a JSON object") from None


def _save_tokens(user: Entry[User], tokens: dict[str, str]) -> None:
    """A refresh token can be single-use, so an unsaved refresh would log kubectl out."""
    path = user.path.resolve()
    document = parse_yaml(read_bytes(path))
    try:
        for item in document["users"]:
            if item.get("name") == user.name:
                item["user"]["auth-provider"]["config"] |= tokens
        with TemporaryDirectory(dir=path.parent) as directory:
            temporary_path = Path(directory, path.name)
            temporary_path.write_text(yaml.safe_dump(document, sort_keys=False))
            temporary_path.chmod(path.stat().st_mode)
            temporary_path.replace(path)
    except (OSError, LookupError, TypeError) as error:
        raise ConfigError(f"cannot save the refreshed OIDC token in {path}: {error}") from None
