"""The Open Inference Protocol, as KServe, Triton and MLServer speak it, on both ports."""
