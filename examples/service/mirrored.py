"""The same service, which answers from a mirror of the model and so makes no call for a request.

    uvicorn mirrored:app

Its workers share one copy on disk. It takes half a second and a download to follow a publish, and
goes on answering while the server is away.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from app import PADDING, TIMEOUT_SECONDS, Question, tokenize
from fastapi import FastAPI, Request, Response

import tensortable as tt


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with (
        tt.aio.connect(timeout=TIMEOUT_SECONDS) as client,
        await client.follow("vocab", "words", mirror=True) as release,
    ):
        yield {"release": release}


app = FastAPI(lifespan=lifespan)


@app.post("/embed")
async def embed(question: Question, request: Request) -> Response:
    """The mean of each sentence's word vectors, as rows of little-endian float32."""
    # These two are always of one version.
    vocab, words = await request.state.release.current()
    tokens, offsets = tokenize(question.sentences)
    ids = await vocab.find(tokens, PADDING)
    vectors = await words.pool(ids, offsets, combiner="mean", padding_id=PADDING)
    return Response(vectors.tobytes(), media_type="application/octet-stream")
