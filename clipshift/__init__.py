"""Zero-shot image classification that gets more accurate on your own unlabelled images."""
