"""The shapes of public models."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    # The width of the MLP.
    inner: int
    heads: int
    kv_heads: int
    width: int
    # The tokens of the vocabulary, or the classes.
    outputs: int
    # The most tokens that it takes; an image always has so many.
    context: int
    is_causal: bool = True

    @property
    def layers(self) -> dict[str, tuple[int, int]]:
        """The outputs and the inputs of each linear layer."""
        return {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.width, self.hidden),
            "q": (self.heads * self.width, self.hidden),
            "k": (self.kv_heads * self.width, self.hidden),
            "o": (self.hidden, self.heads * self.width),
            "up": (self.inner, self.hidden),
            "gate and up": (2 * self.inner, self.hidden),
            "down": (self.hidden, self.inner),
            "head": (self.outputs, self.hidden),
        }


MODELS = [
    Model("Llama 2 7B", 4096, 11008, 32, 32, 128, 32000, 4096),
    Model("Llama 3 8B", 4096, 14336, 32, 8, 128, 128256, 8192),
    Model("Llama 3 70B", 8192, 28672, 64, 8, 128, 128256, 8192),
    Model("Llama 3.2 1B", 2048, 8192, 32, 8, 64, 128256, 131072),
    Model("Llama 3.2 3B", 3072, 8192, 24, 8, 128, 128256, 131072),
    Model("Qwen2.5 0.5B", 896, 4864, 14, 2, 64, 151936, 32768),
    Model("Qwen2.5 7B", 3584, 18944, 28, 4, 128, 152064, 32768),
    Model("Qwen3 4B", 2560, 9728, 32, 8, 128, 151936, 32768),
    Model("Mistral 7B", 4096, 14336, 32, 8, 128, 32000, 32768),
    Model("Gemma 2B", 2048, 16384, 8, 1, 256, 256000, 8192),
    Model("Gemma 2 9B", 3584, 14336, 16, 8, 256, 256000, 8192),
    Model("Phi-2", 2560, 10240, 32, 32, 80, 51200, 2048),
    Model("Phi-3 mini", 3072, 8192, 32, 32, 96, 32064, 4096),
    Model("GPT-2", 768, 3072, 12, 12, 64, 50257, 1024),
    Model("GPT-2 XL", 1600, 6400, 25, 25, 64, 50257, 1024),
    Model("SmolLM2 135M", 576, 1536, 9, 3, 64, 49152, 8192),
    Model("SmolLM2 360M", 960, 2560, 15, 5, 64, 49152, 8192),
    Model("BERT base", 768, 3072, 12, 12, 64, 30522, 512, is_causal=False),
    Model("ViT-B/16", 768, 3072, 12, 12, 64, 1000, 197, is_causal=False),
    Model("ViT-H/14", 1280, 5120, 16, 16, 80, 1000, 257, is_causal=False),
    Model("SigLIP So400m", 1152, 4304, 16, 16, 72, 1152, 729, is_causal=False),
    Model("Whisper large", 1280, 5120, 20, 20, 64, 51866, 1500, is_causal=False),
]
