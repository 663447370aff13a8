CREATE TABLE public.conversations (
    id text NOT NULL,
    owner text NOT NULL,
    title text NOT NULL,
    status text NOT NULL,
    turn integer NOT NULL,
    opened integer NOT NULL,
    attempt integer NOT NULL,
    written integer NOT NULL,
    last_event integer NOT NULL,
    cancelled boolean NOT NULL,
    ticket double precision NOT NULL,
    created_at double precision NOT NULL,
    updated_at double precision NOT NULL,
    version text,
    thread text
);
CREATE TABLE public.effects (
    conversation text NOT NULL,
    key text NOT NULL,
    finished boolean NOT NULL,
    entry text NOT NULL
);
CREATE TABLE public.events (
    conversation text NOT NULL,
    id integer NOT NULL,
    turn integer NOT NULL,
    mark text,
    type text NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.identity (
    id text NOT NULL
);
CREATE TABLE public.records (
    owner text NOT NULL,
    collection text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    created_at double precision NOT NULL
);
CREATE TABLE public.snapshots (
    conversation text NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.tertulia_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.turns (
    conversation text NOT NULL,
    number integer NOT NULL,
    content text,
    retry_key text,
    thread text,
    limits text,
    result text,
    question text
);
CREATE TABLE public.users (
    name text NOT NULL,
    paid_until double precision NOT NULL
);
CREATE TABLE public.work_files (
    conversation text NOT NULL,
    path text NOT NULL,
    piece integer NOT NULL,
    mode integer NOT NULL,
    size bigint NOT NULL,
    modified bigint NOT NULL,
    data bytea NOT NULL
);
INSERT INTO public.conversations VALUES ('13626b2d56f844af8322c297ee036a27', 'ana', '"idle: I live in Graz"', 'idle', 3, 3, 1, 5, 24, false, 0, 1798898352.1423683, 1798898358.1896403, NULL, NULL);
INSERT INTO public.conversations VALUES ('fa25181530f3499b84bc1172e4dc256a', 'ana', '"waiting: buy"', 'waiting', 2, 1, 1, 6, 20, false, 0, 1798898358.2341514, 1798898358.6743572, NULL, NULL);
INSERT INTO public.conversations VALUES ('45c40d0dcdb7407594ed4931c304ee29', 'ana', '"seeded: hi"', 'idle', 1, 1, 1, 3, 6, false, 0, 1798898358.7384698, 1798898358.8554542, NULL, '5692f05a1aeed927f537736e805aa7f0');
INSERT INTO public.conversations VALUES ('3a50438230b5405d8a54b1d8a9308399', 'ana', '"group: discuss"', 'idle', 1, 1, 1, 5, 10, false, 0, 1798898358.9058926, 1798898359.1273522, NULL, NULL);
INSERT INTO public.conversations VALUES ('a39867368e31448fab2315e2334e2a7e', 'ana', '"running: hello"', 'running', 2, 2, 1, 8, 17, false, 0, 1798898359.175508, 1798898359.383636, NULL, NULL);
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', 'prompts', true, '{"version":1,"parts":[["system","user","",""],["system","bot","","You are a capable assistant. Answer in words when that is enough. When a task needs computing, files or fresh data, write code: it is run exactly as you wrote it, and you get the output back.\n- Put one complete program in each reply, in a ```python or ```sh block. Nobody will edit it or fill in blanks.\n- Print whatever you need to see. To keep the program as a file, begin it with `# filename: <name>`.\n- If it fails, find the cause and send the whole corrected program, or try another way.\n- Never guess at output. Wait for it, and check it.\nWhen the task is done, give the answer and then write TERMINATE on a line of its own."]],"messages":[]}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '0', true, '{"version":1,"request":"2b9bbbafe862df2006fda606e103cfcf","result":{"response":{"id":"scripted-5","object":"chat.completion","created":0,"model":"m","choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_5_0","type":"function","function":{"name":"charge","arguments":"{\"euros\": 5}"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":10,"total_tokens":110}},"cached":false}}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '1', false, '{"version":1,"request":"896ce20c845da4d87af5264d0614b6da"}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '1', true, '{"version":1,"request":"896ce20c845da4d87af5264d0614b6da","result":{"succeeded":true,"content":"receipt 5"}}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '2', true, '{"version":1,"request":"99760fa87136c467fb0aa4eb1f61c9b4","result":{"response":{"id":"scripted-6","object":"chat.completion","created":0,"model":"m","choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_6_0","type":"function","function":{"name":"ship","arguments":"{\"parcel\": 1}"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":10,"total_tokens":110}},"cached":false}}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '4', false, '{"version":1,"request":"25eb5e81528dbba40350c68754c01691"}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '4', true, '{"version":1,"request":"25eb5e81528dbba40350c68754c01691","result":{"succeeded":true,"content":"shipped"}}');
INSERT INTO public.effects VALUES ('fa25181530f3499b84bc1172e4dc256a', '5', true, '{"version":1,"request":"e9e785da84a83d7ec9ea9b829b12e000","result":{"response":{"id":"scripted-7","object":"chat.completion","created":0,"model":"m","choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_7_0","type":"function","function":{"name":"ship","arguments":"{\"parcel\": 2}"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":10,"total_tokens":110}},"cached":false}}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', 'prompts', true, '{"version":1,"parts":[["system","user","",""],["system","bot","","You are a capable assistant. Answer in words when that is enough. When a task needs computing, files or fresh data, write code: it is run exactly as you wrote it, and you get the output back.\n- Put one complete program in each reply, in a ```python or ```sh block. Nobody will edit it or fill in blanks.\n- Print whatever you need to see. To keep the program as a file, begin it with `# filename: <name>`.\n- If it fails, find the cause and send the whole corrected program, or try another way.\n- Never guess at output. Wait for it, and check it.\nWhen the task is done, give the answer and then write TERMINATE on a line of its own."]],"messages":[]}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', '0', true, '{"version":1,"request":"213955b5f0a5a28d11eeb2ad32c61fe2","result":{"response":{"id":"scripted-12","object":"chat.completion","created":0,"model":"m","choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_12_0","type":"function","function":{"name":"charge","arguments":"{\"euros\": 7}"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":10,"total_tokens":110}},"cached":false}}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', '1', false, '{"version":1,"request":"f495ada523ecac2963f6d64725b6e692"}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', '1', true, '{"version":1,"request":"f495ada523ecac2963f6d64725b6e692","result":{"succeeded":true,"content":"receipt 7"}}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', '2', true, '{"version":1,"request":"5aa3a7332d4c1335d9e4b61c9d54606a","result":{"response":{"id":"scripted-13","object":"chat.completion","created":0,"model":"m","choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_13_0","type":"function","function":{"name":"crash","arguments":"{}"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":10,"total_tokens":110}},"cached":false}}');
INSERT INTO public.effects VALUES ('a39867368e31448fab2315e2334e2a7e', '3', false, '{"version":1,"request":"4dee7e6954fbb36430fcd52ad543a8de"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 1, 1, NULL, 'message', '{"type":"message","turn":1,"at":1798898352.2300057,"content":"idle: I live in Graz"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 2, 1, 'inner#1', 'inner', '{"type":"inner","turn":1,"at":1798898352.42104,"agent":"user","to":"bot","content":"idle: I live in Graz","source":"opening"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 3, 1, 'progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898352.421206,"activity":"thinking"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 4, 1, 'model#1', 'model', '{"type":"model","turn":1,"at":1798898353.3150826,"agent":"bot","purpose":"reply","seconds":0.8933622919998925,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 5, 1, 'inner#2', 'inner', '{"type":"inner","turn":1,"at":1798898353.3152478,"agent":"bot","to":"user","content":"Noted.","source":"model"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 6, 1, NULL, 'done', '{"type":"done","turn":1,"at":1798898353.3156364,"status":"done","text":"Noted.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 7, 2, NULL, 'message', '{"type":"message","turn":2,"at":1798898353.39754,"content":"Make a file"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 8, 2, 'inner#1', 'inner', '{"type":"inner","turn":2,"at":1798898353.464868,"agent":"user","to":"bot","content":"Make a file","source":"opening"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 9, 2, 'progress#1', 'progress', '{"type":"progress","turn":2,"at":1798898353.4649405,"activity":"thinking"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 10, 2, 'model#1', 'model', '{"type":"model","turn":2,"at":1798898353.5126052,"agent":"bot","purpose":"reply","seconds":0.047457769000175176,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 11, 2, 'inner#2', 'inner', '{"type":"inner","turn":2,"at":1798898353.5127525,"agent":"bot","to":"user","content":"```sh\nmkdir out; echo kept > out/a.txt\n```","source":"model"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 12, 2, '1.progress#1', 'progress', '{"type":"progress","turn":2,"at":1798898353.5566235,"activity":"code"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 13, 2, 'code#1', 'code', '{"type":"code","turn":2,"at":1798898354.4684749,"agent":"user","exit_code":0,"output":"\n","seconds":0.9555111599997872}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 14, 2, 'inner#3', 'inner', '{"type":"inner","turn":2,"at":1798898354.4686022,"agent":"user","to":"bot","content":"exitcode: 0 (execution succeeded)\nCode output: \n","source":"code"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 15, 2, 'progress#3', 'progress', '{"type":"progress","turn":2,"at":1798898354.4686377,"activity":"thinking"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 16, 2, 'model#2', 'model', '{"type":"model","turn":2,"at":1798898354.5199578,"agent":"bot","purpose":"reply","seconds":0.05115575199988598,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 17, 2, 'inner#4', 'inner', '{"type":"inner","turn":2,"at":1798898354.5200977,"agent":"bot","to":"user","content":"Made it.","source":"model"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 18, 2, NULL, 'done', '{"type":"done","turn":2,"at":1798898354.5205078,"status":"done","text":"Made it.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}}},"files":["out/a.txt"]}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 19, 3, NULL, 'message', '{"type":"message","turn":3,"at":1798898354.5699377,"content":"This one fails"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 20, 3, 'inner#1', 'inner', '{"type":"inner","turn":3,"at":1798898354.630284,"agent":"user","to":"bot","content":"This one fails","source":"opening"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 21, 3, 'progress#1', 'progress', '{"type":"progress","turn":3,"at":1798898354.643738,"activity":"thinking"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 22, 3, 'model_error#1', 'model_error', '{"type":"model_error","turn":3,"at":1798898358.128076,"agent":"bot","purpose":"reply","seconds":3.4841382730000987,"error":"llm_config (m at http://127.0.0.1:39217/v1) answered 500. It said: refused"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 23, 3, NULL, 'traceback', '{"type":"traceback","turn":3,"at":1798898358.1660619,"text":"Traceback"}');
INSERT INTO public.events VALUES ('13626b2d56f844af8322c297ee036a27', 24, 3, NULL, 'failed', '{"type":"failed","turn":3,"at":1798898358.1844556,"status":"failed","cause":"model","detail":"The model did not answer. Try again shortly."}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 1, 1, NULL, 'message', '{"type":"message","turn":1,"at":1798898358.268232,"content":"waiting: buy"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 2, 1, 'inner#1', 'inner', '{"type":"inner","turn":1,"at":1798898358.3180325,"agent":"user","to":"bot","content":"waiting: buy","source":"opening"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 3, 1, 'progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898358.318112,"activity":"thinking"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 4, 1, 'model#1', 'model', '{"type":"model","turn":1,"at":1798898358.3573864,"agent":"bot","purpose":"reply","seconds":0.03904921299999842,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 5, 1, 'inner#2', 'inner', '{"type":"inner","turn":1,"at":1798898358.3575609,"agent":"bot","to":"user","content":"[calls charge({\"euros\": 5})]","source":"model"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 6, 1, '1.progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898358.3768287,"activity":"tool"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 7, 1, 'tool#1', 'tool', '{"type":"tool","turn":1,"at":1798898358.4031339,"agent":"user","name":"charge","arguments":"{\"euros\": 5}","result":"receipt 5","succeeded":true,"seconds":0.045427581000240025}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 8, 1, 'inner#3', 'inner', '{"type":"inner","turn":1,"at":1798898358.4032514,"agent":"user","to":"bot","content":"receipt 5","source":"tool"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 9, 1, 'progress#3', 'progress', '{"type":"progress","turn":1,"at":1798898358.4032829,"activity":"thinking"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 10, 1, 'model#2', 'model', '{"type":"model","turn":1,"at":1798898358.4581995,"agent":"bot","purpose":"reply","seconds":0.05476117599982899,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 11, 1, 'inner#4', 'inner', '{"type":"inner","turn":1,"at":1798898358.458403,"agent":"bot","to":"user","content":"[calls ship({\"parcel\": 1})]","source":"model"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 12, 1, NULL, 'waiting', '{"type":"waiting","turn":1,"at":1798898358.458741,"status":"waiting","text":"ship({\"parcel\": 1})","approval":true}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 13, 2, NULL, 'message', '{"type":"message","turn":2,"at":1798898358.5077293,"content":"yes"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 14, 2, '4.progress#1', 'progress', '{"type":"progress","turn":2,"at":1798898358.6016586,"activity":"tool"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 15, 2, 'tool#2', 'tool', '{"type":"tool","turn":2,"at":1798898358.6264575,"agent":"user","name":"ship","arguments":"{\"parcel\": 1}","result":"shipped","succeeded":true,"seconds":0.04777020800020182}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 16, 2, 'inner#5', 'inner', '{"type":"inner","turn":2,"at":1798898358.6265814,"agent":"user","to":"bot","content":"shipped","source":"tool"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 17, 2, 'progress#5', 'progress', '{"type":"progress","turn":2,"at":1798898358.626615,"activity":"thinking"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 18, 2, 'model#3', 'model', '{"type":"model","turn":2,"at":1798898358.6734416,"agent":"bot","purpose":"reply","seconds":0.04667681699993409,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 19, 2, 'inner#6', 'inner', '{"type":"inner","turn":2,"at":1798898358.6735876,"agent":"bot","to":"user","content":"[calls ship({\"parcel\": 2})]","source":"model"}');
INSERT INTO public.events VALUES ('fa25181530f3499b84bc1172e4dc256a', 20, 2, NULL, 'waiting', '{"type":"waiting","turn":2,"at":1798898358.6739113,"status":"waiting","text":"ship({\"parcel\": 2})","approval":true}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 1, 1, NULL, 'message', '{"type":"message","turn":1,"at":1798898358.738815,"content":"seeded: hi"}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 2, 1, 'inner#1', 'inner', '{"type":"inner","turn":1,"at":1798898358.8009465,"agent":"user","to":"bot","content":"seeded: hi","source":"opening"}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 3, 1, 'progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898358.8010178,"activity":"thinking"}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 4, 1, 'model#1', 'model', '{"type":"model","turn":1,"at":1798898358.8544216,"agent":"bot","purpose":"reply","seconds":0.05324160400004985,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 5, 1, 'inner#2', 'inner', '{"type":"inner","turn":1,"at":1798898358.8545694,"agent":"bot","to":"user","content":"Hello again.","source":"model"}');
INSERT INTO public.events VALUES ('45c40d0dcdb7407594ed4931c304ee29', 6, 1, NULL, 'done', '{"type":"done","turn":1,"at":1798898358.8549628,"status":"done","text":"Hello again.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 1, 1, NULL, 'message', '{"type":"message","turn":1,"at":1798898358.9439423,"content":"group: discuss"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 2, 1, 'inner#1', 'inner', '{"type":"inner","turn":1,"at":1798898358.9954982,"agent":"user","to":"chat_manager","content":"group: discuss","source":"opening"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 3, 1, 'progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898358.9955544,"activity":"thinking"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 4, 1, 'speaker#1', 'speaker', '{"type":"speaker","turn":1,"at":1798898358.995703,"agent":"one","manager":"chat_manager","reason":"rule","detail":"round robin"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 5, 1, 'model#1', 'model', '{"type":"model","turn":1,"at":1798898359.0785627,"agent":"one","purpose":"reply","seconds":0.08272533499985002,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 6, 1, 'inner#2', 'inner', '{"type":"inner","turn":1,"at":1798898359.0787013,"agent":"one","to":"chat_manager","content":"First view.","source":"model"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 7, 1, 'speaker#2', 'speaker', '{"type":"speaker","turn":1,"at":1798898359.0788276,"agent":"two","manager":"chat_manager","reason":"rule","detail":"round robin"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 8, 1, 'model#2', 'model', '{"type":"model","turn":1,"at":1798898359.1264827,"agent":"two","purpose":"reply","seconds":0.047493882999788184,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 9, 1, 'inner#3', 'inner', '{"type":"inner","turn":1,"at":1798898359.126613,"agent":"two","to":"chat_manager","content":"Second view.","source":"model"}');
INSERT INTO public.events VALUES ('3a50438230b5405d8a54b1d8a9308399', 10, 1, NULL, 'done', '{"type":"done","turn":1,"at":1798898359.1269517,"status":"done","text":"Second view.","stop_reason":"max_round","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}}},"files":[]}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 1, 1, NULL, 'message', '{"type":"message","turn":1,"at":1798898359.2152402,"content":"running: hello"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 2, 1, 'inner#1', 'inner', '{"type":"inner","turn":1,"at":1798898359.2624354,"agent":"user","to":"bot","content":"running: hello","source":"opening"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 3, 1, 'progress#1', 'progress', '{"type":"progress","turn":1,"at":1798898359.262513,"activity":"thinking"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 4, 1, 'model#1', 'model', '{"type":"model","turn":1,"at":1798898359.3393023,"agent":"bot","purpose":"reply","seconds":0.07664973200007807,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 5, 1, 'inner#2', 'inner', '{"type":"inner","turn":1,"at":1798898359.3394592,"agent":"bot","to":"user","content":"Hi.","source":"model"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 6, 1, NULL, 'done', '{"type":"done","turn":1,"at":1798898359.3397808,"status":"done","text":"Hi.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 7, 2, NULL, 'message', '{"type":"message","turn":2,"at":1798898359.3837488,"content":"buy"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 8, 2, 'inner#1', 'inner', '{"type":"inner","turn":2,"at":1798898359.4360178,"agent":"user","to":"bot","content":"buy","source":"opening"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 9, 2, 'progress#1', 'progress', '{"type":"progress","turn":2,"at":1798898359.4360738,"activity":"thinking"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 10, 2, 'model#1', 'model', '{"type":"model","turn":2,"at":1798898359.4853187,"agent":"bot","purpose":"reply","seconds":0.04911843299987595,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 11, 2, 'inner#2', 'inner', '{"type":"inner","turn":2,"at":1798898359.4854445,"agent":"bot","to":"user","content":"[calls charge({\"euros\": 7})]","source":"model"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 12, 2, '1.progress#1', 'progress', '{"type":"progress","turn":2,"at":1798898359.5091166,"activity":"tool"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 13, 2, 'tool#1', 'tool', '{"type":"tool","turn":2,"at":1798898359.540635,"agent":"user","name":"charge","arguments":"{\"euros\": 7}","result":"receipt 7","succeeded":true,"seconds":0.05505238299974735}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 14, 2, 'inner#3', 'inner', '{"type":"inner","turn":2,"at":1798898359.5407562,"agent":"user","to":"bot","content":"receipt 7","source":"tool"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 15, 2, 'progress#3', 'progress', '{"type":"progress","turn":2,"at":1798898359.5407908,"activity":"thinking"}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 16, 2, 'model#2', 'model', '{"type":"model","turn":2,"at":1798898359.5815833,"agent":"bot","purpose":"reply","seconds":0.04065407400003096,"model":"m","prompt_tokens":100,"completion_tokens":10,"cached":false,"usd":null}');
INSERT INTO public.events VALUES ('a39867368e31448fab2315e2334e2a7e', 17, 2, 'inner#4', 'inner', '{"type":"inner","turn":2,"at":1798898359.5817382,"agent":"bot","to":"user","content":"[calls crash({})]","source":"model"}');
INSERT INTO public.identity VALUES ('a35808e94426');
INSERT INTO public.records VALUES ('ana', '"facts"', '"city"', '{"is":"Graz"}', 1798898352.3206387);
INSERT INTO public.snapshots VALUES ('13626b2d56f844af8322c297ee036a27', '{"version":1,"parts":[["history","user","bot",[0,2,4,6,8,10]],["count","user","bot",2],["history","bot","user",[1,3,5,7,9,11]],["count","bot","user",2]],"messages":[["opening",false,[[{"content":"idle: I live in Graz","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",false,[[{"content":"Noted.","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]],["opening",false,[[{"content":"Make a file","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",true,[[{"content":"```sh\nmkdir out; echo kept > out/a.txt\n```","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]],["code",false,[[{"content":"exitcode: 0 (execution succeeded)\nCode output: \n","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",false,[[{"content":"Made it.","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]]]}');
INSERT INTO public.snapshots VALUES ('45c40d0dcdb7407594ed4931c304ee29', '{"version":1,"parts":[["history","user","bot",[0,2,4,6]],["count","user","bot",1],["history","bot","user",[1,3,5,7]],["count","bot","user",1]],"messages":[["program",true,[[{"content":"Long ago","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["program",true,[[{"content":"Quite","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]],["opening",false,[[{"content":"seeded: hi","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",false,[[{"content":"Hello again.","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]]]}');
INSERT INTO public.snapshots VALUES ('3a50438230b5405d8a54b1d8a9308399', '{"version":1,"parts":[["history","user","chat_manager",[0]],["group","chat_manager","",[1,2,4]],["history","chat_manager","user",[1]],["history","chat_manager","one",[0,2,5]],["history","chat_manager","two",[0,3,4]],["history","one","chat_manager",[1,3,4]],["count","one","chat_manager",1],["history","two","chat_manager",[1,2,5]],["count","two","chat_manager",1]],"messages":[["opening",false,[[{"content":"group: discuss","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",false,[[{"content":"First view.","name":"one"},[{"role":"user"},{"role":"assistant"}]]]],["model",false,[[{"content":"Second view.","name":"two"},[{"role":"user"},{"role":"assistant"}]]]]]}');
INSERT INTO public.snapshots VALUES ('a39867368e31448fab2315e2334e2a7e', '{"version":1,"parts":[["history","user","bot",[0,2]],["count","user","bot",1],["history","bot","user",[1,3]],["count","bot","user",1]],"messages":[["opening",false,[[{"content":"running: hello","name":"user"},[{"role":"assistant"},{"role":"user"}]]]],["model",false,[[{"content":"Hi.","name":"bot"},[{"role":"user"},{"role":"assistant"}]]]]]}');
INSERT INTO public.tertulia_version VALUES ('0001');
INSERT INTO public.turns VALUES ('13626b2d56f844af8322c297ee036a27', 1, '"idle: I live in Graz"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"done","turn":1,"text":"Noted.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}', NULL);
INSERT INTO public.turns VALUES ('13626b2d56f844af8322c297ee036a27', 2, '"Make a file"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"done","turn":2,"text":"Made it.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}}},"files":["out/a.txt"]}', NULL);
INSERT INTO public.turns VALUES ('13626b2d56f844af8322c297ee036a27', 3, '"This one fails"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"failed","turn":3,"cause":"model","detail":"The model did not answer. Try again shortly."}', NULL);
INSERT INTO public.turns VALUES ('fa25181530f3499b84bc1172e4dc256a', 1, '"waiting: buy"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"waiting","turn":1,"text":"ship({\"parcel\": 1})","approval":true}', '{"key":"3","entry":{"version":1,"request":"d0ef7d92f7660d585ff82dfbde83320f"}}');
INSERT INTO public.turns VALUES ('fa25181530f3499b84bc1172e4dc256a', 2, '"yes"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"waiting","turn":2,"text":"ship({\"parcel\": 2})","approval":true}', '{"key":"6","entry":{"version":1,"request":"169582ad325aa8a98e5b2adbb9507e63"}}');
INSERT INTO public.turns VALUES ('45c40d0dcdb7407594ed4931c304ee29', 1, '"seeded: hi"', NULL, 'a8711a5906aafc659a89d47819f5e752', '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"done","turn":1,"text":"Hello again.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}', NULL);
INSERT INTO public.turns VALUES ('3a50438230b5405d8a54b1d8a9308399', 1, '"group: discuss"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"done","turn":1,"text":"Second view.","stop_reason":"max_round","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":200,"completion_tokens":20,"total_tokens":220,"cost_unknown":true}}},"files":[]}', NULL);
INSERT INTO public.turns VALUES ('a39867368e31448fab2315e2334e2a7e', 1, '"running: hello"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', '{"status":"done","turn":1,"text":"Hi.","stop_reason":"terminated","cost":{"usage_including_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}},"usage_excluding_cached_inference":{"total_cost":0,"m":{"cost":0,"prompt_tokens":100,"completion_tokens":10,"total_tokens":110,"cost_unknown":true}}},"files":[]}', NULL);
INSERT INTO public.turns VALUES ('a39867368e31448fab2315e2334e2a7e', 2, '"buy"', NULL, NULL, '{"seconds":600,"usd":5,"tokens":1000000,"file_bytes":100000000}', NULL, NULL);
INSERT INTO public.users VALUES ('ana', 1798898359.4335997);
INSERT INTO public.work_files VALUES ('13626b2d56f844af8322c297ee036a27', '"out"', 0, 16384, 0, 0, '\x');
INSERT INTO public.work_files VALUES ('13626b2d56f844af8322c297ee036a27', '"out/a.txt"', 0, 32768, 5, 1798898354386139991, '\x6b6570740a');
ALTER TABLE ONLY public.conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.effects
    ADD CONSTRAINT effects_pkey PRIMARY KEY (conversation, key, finished);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (conversation, id);
ALTER TABLE ONLY public.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (owner, collection, key);
ALTER TABLE ONLY public.snapshots
    ADD CONSTRAINT snapshots_pkey PRIMARY KEY (conversation);
ALTER TABLE ONLY public.tertulia_version
    ADD CONSTRAINT tertulia_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (conversation, number);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.work_files
    ADD CONSTRAINT work_files_pkey PRIMARY KEY (conversation, path, piece);
CREATE INDEX conversations_by_owner ON public.conversations USING btree (owner, updated_at, id);
CREATE INDEX conversations_by_status ON public.conversations USING btree (status, owner);
CREATE INDEX conversations_by_thread ON public.conversations USING btree (thread);
CREATE INDEX conversations_by_time ON public.conversations USING btree (updated_at, id);
CREATE INDEX events_by_turn ON public.events USING btree (conversation, turn);
CREATE UNIQUE INDEX turns_by_retry_key ON public.turns USING btree (retry_key);
ALTER TABLE ONLY public.effects
    ADD CONSTRAINT effects_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.snapshots
    ADD CONSTRAINT snapshots_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.work_files
    ADD CONSTRAINT work_files_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
