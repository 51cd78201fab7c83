"""Under `run` the proxy makes the command's connections, and has to make them as the command would have."""

import os
import ssl
from collections.abc import Callable

from proxy.cli.run.claude_settings import ClaudeSettings
from proxy.cli.run.routes import Variables

EXTRA_AUTHORITIES = "NODE_EXTRA_CA_CERTS"
CERTIFICATE, KEY, PASSPHRASE = (f"CLAUDE_CODE_CLIENT_{name}" for name in ("CERT", "KEY", "KEY_PASSPHRASE"))
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", EXTRA_AUTHORITIES, CERTIFICATE, KEY, PASSPHRASE)


def adopt_variables(claude: ClaudeSettings, *, sign_aws: bool) -> None:
    """Claude Code's settings can name an HTTP proxy or an AWS profile. Libraries look for those in the environment."""
    trusted = Variables([source for source in claude.sources if source.trusted])
    os.environ.update({name: value for name, value in trusted.values.items() if name.upper() in NETWORK})
    if sign_aws:
        variables = Variables(claude.sources)
        os.environ.update({name: variables.trusted(name) for name in variables.values if name.startswith("AWS_")})


def claude_code_tls(note: Callable[[str], None]) -> ssl.SSLContext:
    """With the further authorities that Claude Code trusts, and its client certificate. Like it, we skip a bad file."""
    from proxy.relay.upstream import trusted_authorities

    context = trusted_authorities()
    loaders: dict[str, Callable[[str], None]] = {
        EXTRA_AUTHORITIES: context.load_verify_locations,
        # With no passphrase at all, OpenSSL would ask for one on the terminal.
        CERTIFICATE: lambda path: context.load_cert_chain(path, os.getenv(KEY) or None, os.getenv(PASSPHRASE, "")),
    }
    for variable, load in loaders.items():
        try:
            if path := os.environ.get(variable):
                load(path)
        except OSError as error:
            note(f"{variable} is left out, since {path} cannot be loaded: {error.strerror}")
    return context
