"""One server for many speakers: OpenAI's transcription API, the adapter library and enrolment."""
