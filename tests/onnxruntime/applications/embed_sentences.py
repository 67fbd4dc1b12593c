import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["One file.", "It runs at full speed on whichever machine it lands on.", "Hello"] * 2

TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
if __name__ == "__main__":
    model = TextEmbedding(NAME)
    np.savez(
        "answers",
        here=list(model.embed(SENTENCES)),
        in_children=list(model.embed(SENTENCES, batch_size=2, parallel=2)),
    )
