"""Language and speech models, beside llama.cpp and faster-whisper."""
