"""Every span attribute name that calltape writes. The traced process loads this, so it imports nothing.

The `gen_ai.*` names are OpenTelemetry's GenAI conventions, which still move; a test holds them to the installed
package. The `calltape.*` names are ours, and are promised.
"""

# Values of OPERATION. A span is named "{operation} {agent, model or tool}".
INVOKE_AGENT, CHAT, EXECUTE_TOOL = "invoke_agent", "chat", "execute_tool"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
CONVERSATION_ID = "gen_ai.conversation.id"  # only ever the program's own session

REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
# By the request's member.
REQUEST_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "max_tokens": "gen_ai.request.max_tokens",
    "seed": "gen_ai.request.seed",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
}
PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"  # seconds

INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHED_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens"  # its earlier name, which many backends still read
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"

TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"

# Content: it leaves the machine only on request.
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

# From the general conventions.
ERROR_TYPE = "error.type"
HTTP_STATUS = "http.response.status_code"
SERVER_ADDRESS = "server.address"
SERVICE_NAME = "service.name"
SESSION_ID = "session.id"
USER_ID = "user.id"
EXCEPTION_EVENT = "exception"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"

API = "calltape.api"  # the name of a provider
ATTEMPTS = "calltape.attempts"
CALLED_TOOLS = "calltape.called_tools"
CAPTURE = "calltape.capture"  # of a tool run: wrapped, discovered or inferred
STITCHED = "calltape.stitched"  # the program did not mark where this conversation starts and ends
TAGS = "calltape.tags"
PARENT_ID = "calltape.parent_id"
ACTION = "calltape.action"  # the kind of a guard's action
# Content. An export's root span carries the whole tape, so that it imports unchanged; its other spans are marked.
TAPE = "calltape.tape"
IN_TAPE = "calltape.in_tape"
