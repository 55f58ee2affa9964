"""examples/service again, on redis.asyncio and Valkey, and with no store. uvicorn runs each app."""

import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import hiredis
import numpy as np
import redis.asyncio
from fastapi import FastAPI, Request, Response

from benchmarks.contenders.service_caller import HASH, WIDTH
from benchmarks.datasets import Array

sys.path.append(str(Path(__file__).parents[2] / "examples" / "service"))
_example = import_module("app")
# Bare connections skip redis-py's pool, retries and Python encoder.
_idle: list[Any] = []


def _serving(pool: Callable[[list[str], list[int]], Awaitable[Array]]) -> FastAPI:
    app = FastAPI()

    @app.post("/embed")
    async def embed(question: _example.Question, request: Request) -> Response:  # type: ignore[name-defined]
        vectors = await pool(*_example.tokenize(question.sentences))
        return Response(vectors.tobytes(), media_type="application/octet-stream")

    return app


async def _fetch(tokens: list[str]) -> list[bytes | None]:
    """One hash has each word's row, so there is one round trip, and RENAME switches versions."""
    if _idle:
        connection = _idle.pop()
    else:
        host, port = os.environ["VALKEY_ADDRESS"].split(":")
        connection = redis.asyncio.Connection(
            host=host, port=int(port), socket_read_size=1 << 20, socket_timeout=None, protocol=2
        )
    packed = hiredis.pack_command((b"HMGET", HASH, *tokens))
    await connection.send_packed_command([packed], check_health=False)
    rows: list[bytes | None] = await connection.read_response()
    _idle.append(connection)
    return rows


async def _each_sentence_in_turn(tokens: list[str], offsets: list[int]) -> Array:
    rows = await _fetch(tokens)
    vectors = np.zeros((len(offsets) - 1, WIDTH), np.float32)
    for vector, (start, end) in zip(vectors, pairwise(offsets), strict=True):
        if known := [row for row in rows[start:end] if row]:
            matrix = np.frombuffer(b"".join(known), np.float32).reshape(-1, WIDTH)
            np.divide(matrix.sum(axis=0), len(known), out=vector)
    return vectors


async def _one_product(tokens: list[str], offsets: list[int]) -> Array:
    distinct = list(dict.fromkeys(tokens))
    rows = await _fetch(distinct)
    known = [token for token, row in zip(distinct, rows, strict=True) if row]
    columns = {token: column for column, token in enumerate(known)}
    # The last column counts the unknown words.
    sentences, width = len(offsets) - 1, len(known) + 1
    cells = np.repeat(np.arange(sentences) * width, np.diff(offsets))
    cells += [columns.get(token, width - 1) for token in tokens]
    counts = np.bincount(cells, minlength=sentences * width).reshape(-1, width)[:, :-1]
    weights = counts.astype(np.float32)
    matrix = np.frombuffer(b"".join(filter(None, rows)), np.float32).reshape(-1, WIDTH)
    vectors: Array = weights @ matrix / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return vectors


async def _zeros(tokens: list[str], offsets: list[int]) -> Array:
    return np.zeros((len(offsets) - 1, WIDTH), np.float32)


in_turn, one_product, no_store = map(_serving, (_each_sentence_in_turn, _one_product, _zeros))
