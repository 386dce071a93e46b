"""What every part of the handler uses: messages, errors, and the rules of its process."""
