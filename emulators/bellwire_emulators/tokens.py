"""A local OIDC issuer. The API verifies its tokens like those of any other issuer."""

import hashlib
import time
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import APIRouter
from jwt.algorithms import ECAlgorithm
from pydantic import BaseModel, ConfigDict, Field

from bellwire_emulators.local_resources import write_private_file

AUDIENCE = "bellwire"
ALGORITHM = "ES256"


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    user_id: str = Field(min_length=1)
    claims: dict[str, Any] = Field({}, description="Claims that extend or override the default claims")
    expires_in: int = Field(86_400, description="Seconds of real time; negative for an expired token")


def create_router(issuer: str, keys_dir: Path) -> APIRouter:
    key = _load_or_create_signing_key(keys_dir / "tokens.pem")
    public_jwk = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    key_id = hashlib.sha256(public_jwk["x"].encode()).hexdigest()[:16]
    private_jwk = jwt.PyJWK(ECAlgorithm.to_jwk(key, as_dict=True), ALGORITHM)
    router = APIRouter(tags=["Tokens"])

    @router.post("/tokens")
    async def issue_token(request: TokenRequest) -> dict[str, str]:
        now = int(time.time())
        default_claims = {"iss": issuer, "aud": AUDIENCE, "sub": request.user_id, "iat": now}
        claims = {**default_claims, "exp": now + request.expires_in, **request.claims}
        return {"token": jwt.encode(claims, private_jwk, ALGORITHM, headers={"kid": key_id})}

    @router.get("/.well-known/openid-configuration")
    async def get_discovery_document() -> dict[str, Any]:
        return {
            "issuer": issuer,
            "jwks_uri": f"{issuer}/.well-known/jwks.json",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [ALGORITHM],
        }

    @router.get("/.well-known/jwks.json")
    async def get_jwks() -> dict[str, Any]:
        return {"keys": [{**public_jwk, "kid": key_id, "alg": ALGORITHM, "use": "sig"}]}

    return router


def _load_or_create_signing_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Load the key at `path`, generating it on first use, so that tokens stay valid after a restart."""
    if not path.exists():
        pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private_file(path, pem.decode())
    key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key
