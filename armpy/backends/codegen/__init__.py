"""What the compiling backends share: layers become a short list of fused operations over planned memory.

`lowering` turns each layer into the few operations of `program`, whose arithmetic is an `expression` over
strided `view`s. `fusion` merges them, and `memory` lays out their buffers.
"""
