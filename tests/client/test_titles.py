def test_a_turn_without_a_title_keeps_the_sessions_title(home):
    client = home.configure(autostart=False).client()

    def title_after(title):
        client.session("s", title=title).sync_turn("Hello", "Hi")
        return client.sessions()[0]["title"]

    assert [title_after(each) for each in ("Pets", None, "Cats")] == ["Pets", "Pets", "Cats"]
    client.forget(match="Cats")
    assert title_after(None) is None
