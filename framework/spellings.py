"""What other tools call our options, so that an error can point to ours. Generation's declare their own."""

_OTHERS = {
    "architecture": "model_type arch",
    "batch_size": "n_batch num_batch n_ubatch ubatch_size",
    "cache_type": "type_k type_v cache_type_k cache_type_v kv_cache_dtype",
    "context_length": "n_ctx num_ctx ctx_size context_size max_context_length max_model_len max_seq_len",
    "device": "device_map",
    "draft": "draft_model assistant_model",
    "gpu_layers": "n_gpu_layers num_gpu ngl",
    "lora": "lora_path adapter adapters adapter_path",
    "main_device": "main_gpu",
    "mlock": "use_mlock",
    "mmap": "use_mmap",
    "normalize": "normalize_embeddings normalise",
    "overrides": "kv_overrides override_kv rope_freq_base rope_freq_scale",
    "pooling": "pooling_type",
    "quantize": "quantise quantization dtype torch_dtype",
    "template": "chat_template chat_format",
    "template_variables": "chat_template_kwargs",
    "threads": "n_threads num_thread num_threads",
    "tools": "functions",
}

OUR_NAMES = {other: ours for ours, others in _OTHERS.items() for other in others.split()}
