byId("explanation").append(...explanationCards(JSON.parse(byId("data").textContent)));
