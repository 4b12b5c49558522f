"""How a network's last layer explains the targets."""
