"""The engines that discovery knows. A new engine is one file beside this one, listed here."""

from inferenceguard_operator.discovery import djl, llama_cpp, nemo, ollama, sglang, tensorrt_llm, tgi, vllm

READERS = (
    vllm.READER,
    sglang.READER,
    llama_cpp.READER,
    tensorrt_llm.READER,
    tgi.READER,
    ollama.READER,
    djl.READER,
    nemo.READER,
)
