"""The methods. They know nothing of Kafka, files or clocks."""
