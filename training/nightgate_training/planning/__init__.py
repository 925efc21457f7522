"""What a job will do: its recipe, its schedule, its cluster and the plan that tasks are sent."""
