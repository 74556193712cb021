import json

from tests.support.spans import Story, links, rows_of, user

RETURNS = "Returns are accepted for thirty days after the parcel has arrived."


def test_a_refund_is_linked_to_what_it_relied_on_although_every_call_has_the_same_id():
    assert links(Story().refund().spans) == [
        ("ask issue_refund", "call", "issue_refund"),
        ("ask issue_refund", "conversation", "goodbye"),
        ("ask order_lookup", "call", "order_lookup"),
        ("ask order_lookup", "conversation", "ask policy_check"),
        ("ask policy_check", "call", "policy_check"),
        ("ask policy_check", "conversation", "ask issue_refund"),
        ("issue_refund", "result", "goodbye"),
        ("order_lookup", "result", "ask policy_check"),
        ("order_lookup", "value", "issue_refund"),
        ("order_lookup", "value", "policy_check"),
        ("policy_check", "result", "ask issue_refund"),
    ]


def test_a_tool_whose_asker_is_missing_is_not_given_to_an_earlier_call_with_its_id():
    spans = [one for one in Story().refund().spans if one.name != "ask policy_check"]
    assert [effect for _, _, effect in links(spans, "call")] == ["issue_refund", "order_lookup"]


def test_a_result_that_only_repeats_its_argument_is_no_source_of_it():
    story, messages = Story(), [user("Refund 7731")]
    with story.agent("a"):
        story.turn(messages, "log", {"order_id": "7731"}, "Noted 7731.")
        story.turn(messages, "pay", {"order_id": "7731"}, "Paid.")
    assert links(story.spans, "value") == []


def test_an_amount_that_two_results_held_is_credited_to_neither():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        for order in "A-100", "A-200":
            story.turn(messages, "find", {"id": order}, {"amount": 140, "page": 1}, label=order)
        story.turn(messages, "check", {"amount": 140, "page": 1}, "allowed")
    assert links(story.spans, "value") == []


def test_a_value_in_another_agents_result_links_nothing():
    story = Story()
    with story.within("request"):
        with story.agent("one"):
            story.turn([user("Look")], "find", {}, {"customer_id": "C-4711"})
        with story.agent("other"):
            story.turn([user("Pay C-4711")], "pay", {"customer_id": "C-4711"}, "Paid.")
    assert {via for _, via, _ in links(story.spans)} == {"call"}


def test_branches_of_one_conversation_share_its_past_and_not_each_others_results():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        story.turn(messages, "find", {}, {"order_id": "7731"})
        left, right = [*messages], [*messages]
        story.turn(left, "look", {}, {"card": "X-555"}, "call_1")
        story.model("think", left, "Hm.")
        story.turn(right, "pay", {"order_id": "7731", "card": "X-555"}, "Paid.", "call_2")
    assert links(story.spans, "value") == [("find", "value", "pay")]


def test_a_program_that_calls_tools_itself_is_followed_by_values():
    story = Story()
    with story.agent("a"):
        story.tool("find", {"name": "Ada"}, {"customer_id": "C-4711"})
        story.model("draft", [user("Write to customer C-4711")], "Dear Ada")
        story.tool("send", {"to": "C-4711"}, "Sent.")
    assert links(story.spans) == [("find", "result", "draft"), ("find", "value", "send")]


def test_a_document_is_linked_once_and_only_if_the_prompt_has_it():
    story = Story()
    with story.agent("a"):
        for name, text in ("used", RETURNS), ("unused", "Our shops are closed on public holidays."):
            found = json.dumps([{"id": name, "content": text}])
            story.span(
                name, {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": found}
            )
        messages = [user(f'Context: <doc n="1">{RETURNS}</doc> May I return it?')]
        story.turn(messages, "find", {}, "Found.")
        story.model("answer", messages, "You may.")
    assert links(story.spans, "document") == [("used", "document", "ask find")]


def test_one_agents_reply_in_anothers_prompt_and_an_agent_called_as_a_tool():
    story, messages = Story(), [user("Go")]
    with story.within("request"):
        with story.agent("researcher"):
            story.model("research", [user("Find out")], RETURNS)
        with story.agent("writer"):
            story.model("ask", messages := [user(f"Notes: {RETURNS}")], ("c", "judge", {}))
            given = {"gen_ai.tool.name": "judge", "gen_ai.tool.call.id": "c"}
            with story.within("judge", given), story.agent("judge"):
                story.model("verdict", [user("Well?")], "No.")
            part = {"type": "tool_call_response", "id": "c", "response": "No."}
            story.model("write", [*messages, {"role": "tool", "parts": [part]}], "Sorry.")
    assert {("research", "reply", "ask"), ("verdict", "result?", "write")} < {*links(story.spans)}


def test_only_the_same_call_again_is_a_retry():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        story.turn(messages, "find", {"id": "A-1"}, "Error", label="first", failed="away")
        story.turn(messages, "find", {"id": "B-2"}, "Found", label="other")
        story.turn(messages, "find", {"id": "A-1"}, "Found", label="again")
        story.model("overloaded", messages, failed="429")
        story.model("answer", messages, "Done.")
    assert links(story.spans, "retry") == [
        ("first", "retry", "again"),
        ("overloaded", "retry", "answer"),
    ]


def two_turns(first, second):
    story, messages = Story(), [user("Find it")]
    story.common = first
    with story.agent("a"):
        story.turn(messages, "find", {}, {"customer_id": "C-4711"})
        story.model("reply", messages, "OK")
    story.common = second
    with story.agent("a"):
        story.turn([*messages, user("Pay")], "pay", {"to": "C-4711"}, "Paid.")
    return {("reply", "conversation", "ask pay"), ("find", "value", "pay")} & {*links(story.spans)}


def test_a_conversation_is_followed_across_traces_of_one_session_and_user():
    ada, bob = ({"session.id": "1", "user.id": name} for name in ("ada", "bob"))
    assert len(two_turns(ada, ada)) == 2
    assert two_turns(ada, bob) == two_turns(ada, ada | {"session.id": "2"}) == set()
    assert two_turns({}, {}) == set()


def test_a_prompt_that_was_trimmed_does_not_claim_the_whole_conversation():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        story.turn(messages, "find", {}, "Found", "call_1")
        story.turn(messages, "check", {}, "denied", "call_2")
        story.model("last", messages[-2:], "Done.")
    assert ("ask check", "reply", "last") in links(story.spans)


def test_links_grow_with_the_spans_and_clues_do_not_grow_with_the_conversation():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        for turn in range(200):
            story.turn(messages, "next", {"id": f"N-{turn:03}"}, {"next": f"N-{turn + 1:03}"})
    assert len(links(story.spans)) == 4 * 200 - 3
    sizes = [len(json.dumps(row.clue)) for row in rows_of(story.spans[:-1])]
    assert max(sizes) < 1.2 * max(sizes[:20])


def test_a_result_for_which_no_span_was_sent_is_linked_as_unseen():
    story, messages = Story(), [user("Go")]
    with story.agent("a"):
        for name in "policy_check", "final_result", "<b>":
            story.spans.remove(story.turn(messages, name, {}, "denied"))
        story.model("end", messages, "Done.")
    assert links(story.spans, "result") == [
        ("unseen a tool", "result", "end"),
        ("unseen policy_check", "result", "ask final_result"),
    ]


GREETING = "Hello, how can I help you with your order today?"


def test_two_conversations_that_open_with_the_same_greeting_stay_apart():
    story, said = Story(), {name: [user(f"I am {name}")] for name in "ab"}
    with story.within("batch"):
        for turn, reply in enumerate((GREETING, "Done.")):
            for name, messages in said.items():
                with story.agent("desk"):
                    story.model(f"{name}{turn}", messages, reply)
                messages.append(user("Refund it"))
    assert links(story.spans) == [("a0", "conversation", "a1"), ("b0", "conversation", "b1")]


def test_users_that_only_the_requests_name_are_kept_apart():
    story, messages = Story(), [user("Hello")]
    for name in "ada", "bob":
        with story.within("request", {"session.id": "default", "user.id": name}), story.agent("a"):
            story.model(name, messages, GREETING)
        messages.append(user("Pay"))
    assert links(story.spans) == []


def test_a_sentence_that_a_model_repeats_from_its_prompt_is_not_its_own():
    story = Story()
    with story.within("batch"):
        for name in "ab":
            with story.agent(name):
                story.model(name, [user(RETURNS)], RETURNS)
    assert links(story.spans) == []


def test_without_prompts_an_agent_goes_on_from_its_last_trace_in_the_session():
    story = Story()
    story.common = {"session.id": "s"}
    for label, name in ("first", "desk"), ("apart", "titles"), ("second", "desk"):
        with story.agent(name):
            story.span(label, {"gen_ai.operation.name": "chat"})
            if label == "first":
                story.tool("check", {}, "denied")
    assert links(story.spans) == [
        ("check", "result?", "second"),
        ("first", "call?", "check"),
        ("first", "conversation?", "second"),
    ]
