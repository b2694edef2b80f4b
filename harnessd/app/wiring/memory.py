"""Builds the indexes, search, and what records conversations."""

from pathlib import Path

from harness_protocol.redaction import redact
from harnessd.adapters import models
from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.memory.building import ContextBuilder
from harnessd.memory.caches import EmbeddingCache, MemoryCache, SearchCaches
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.first_search import FirstSearchIndexer
from harnessd.memory.index import jobs
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.injecting import ContextInjector
from harnessd.memory.knowledge import KnowledgeSource
from harnessd.memory.recording import ConversationRecorder
from harnessd.memory.search import Searcher
from harnessd.memory.spool import Spool
from harnessd.memory.symbols.lookup import SymbolLookup
from harnessd.memory.watermarks import IndexWaiter
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker
from harnessd.work.dispatcher import JobKind

_QUERY_VECTORS_BYTES = 1_000_000


def wire(daemon: Daemon) -> Feature:
    store, state = daemon.store, daemon.folders.state
    interactive, bulk = daemon.interactive, daemon.bulk
    settings = daemon.settings_file.at_start
    indexes = daemon.add(IndexManager(store, state, bulk.size // 2, daemon.disk, settings.quotas.chunks))
    model = daemon.add(
        EmbeddingModel(redact(settings.embedder), models.embedder_loader(settings), daemon.clock)
    )
    embeddings_bytes = int(settings.caches.embeddings_mb * 1e6)
    embedding_cache = EmbeddingCache(state / "index/embeddings.db", embeddings_bytes)
    embedding_worker = daemon.add(EmbeddingWorker(store, indexes, model, bulk, embedding_cache))
    caches = SearchCaches(
        rankings=MemoryCache(int(settings.caches.results_mb * 1e6)),
        query_vectors=MemoryCache(min(embeddings_bytes, _QUERY_VECTORS_BYTES)),
    )
    daemon.add(caches)
    searcher = daemon.add(
        Searcher(store, daemon.clock, interactive, indexes, model, embedding_worker, caches)
    )
    waiter = daemon.add(IndexWaiter(store, interactive, indexes, model, embedding_worker))
    knowledge = daemon.add(KnowledgeSource(indexes))
    daemon.add(
        ContextBuilder(store, interactive, searcher, knowledge, settings.tokenizer, models.token_counter)
    )
    daemon.add(ContextInjector(store, interactive, searcher, knowledge))
    tracker, quotas = daemon.part(ProjectTracker), daemon.part(ProjectQuotas)
    daemon.add(FirstSearchIndexer(store, daemon.settings_file, tracker, indexes, waiter))
    daemon.add(SymbolLookup(state))
    spool = daemon.add(Spool(store, Path(daemon.places.spool), tracker, quotas))
    daemon.add(ConversationRecorder(store, interactive, bulk, daemon.disk, tracker, quotas, spool, model))
    eraser = daemon.add(IndexEraser(store, daemon.dispatcher, indexes, embedding_worker, caches))
    return Feature(
        job_kinds=[
            JobKind(jobs.INDEX, indexes.update, runs_in_own_process=True),
            JobKind(jobs.EMBED, embedding_worker.embed),
            JobKind(jobs.ERASE, eraser.erase),
            JobKind(jobs.REMOVE, eraser.remove_shard),
        ],
        recovery_steps=[spool.drain],
        tasks=[indexes.run, embedding_worker.run],
    )
