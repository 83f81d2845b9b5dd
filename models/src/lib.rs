//! What a model is: its files, weights, tokenizer, chat template and output format.
