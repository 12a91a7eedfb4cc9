"""Fine-tuning: its speed and memory beside the transformers Trainer, and int8's accuracy beside fp32's."""
