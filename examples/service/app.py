"""An HTTP service that turns sentences into vectors, and holds no copy of the model.

    python publish.py
    uvicorn app:app
    curl localhost:8000/embed --json '{"sentences": ["Hot tea, please."]}' | od -f

It finds the server through TENSORTABLE_ADDRESS and TENSORTABLE_CONTAINER.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import tensortable as tt

# The model's padding token. Unknown words get its id, so the mean leaves them out.
PADDING = 0
# A request waits this long for a server that is restarting.
TIMEOUT_SECONDS = 10
_TOKEN = re.compile(r"\w+|[^\w\s]")


class Question(BaseModel):
    sentences: list[str] = Field(min_length=1, max_length=1024)


def tokenize(sentences: list[str]) -> tuple[list[str], list[int]]:
    """All the words and punctuation marks, and the offsets at which the sentences start and end."""
    tokens: list[str] = []
    offsets = [0]
    for sentence in sentences:
        tokens += _TOKEN.findall(sentence.lower())
        offsets.append(len(tokens))
    return tokens, offsets


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with tt.aio.connect(timeout=TIMEOUT_SECONDS) as client:
        # These follow their names, through each publish and each restart.
        vocab, words = await client.open_table("vocab"), await client.open_embedding("words")
        yield {"model": (client, vocab, words)}


app = FastAPI(lifespan=lifespan)


@app.post("/embed")
async def embed(question: Question, request: Request) -> Response:
    """The mean of each sentence's word vectors, as rows of little-endian float32."""
    client, vocab, words = request.state.model
    tokens, offsets = tokenize(question.sentences)
    # A batch is one round trip, and never takes ids from one version and rows from another.
    _, vectors = await (
        client.batch()
        .find(vocab, tokens, PADDING)
        .pool(words, tt.Previous(), offsets, combiner="mean", padding_id=PADDING)
        .run()
    )
    return Response(vectors.tobytes(), media_type="application/octet-stream")


@app.exception_handler(tt.UnavailableError)
@app.exception_handler(tt.DeadlineExceededError)
async def unavailable(request: Request, error: tt.TensorTableError) -> Response:
    return JSONResponse({"detail": error.reason}, status_code=503)
